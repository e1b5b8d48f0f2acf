"""The providers that a model's name can start with. To add one, add a row. Their quirks are in rules.py."""

from dataclasses import dataclass

EXAMPLE_MODEL = "openai/gpt-6-luna"  # the hosted model that hints and help texts name


@dataclass(frozen=True)
class Preset:
    """Where a provider is, and how to sign in to it."""

    url: str
    key_env: str = ""  # none for a server on this machine, which costs nothing
    price_list: str = ""  # its id in genai-prices; without one, a list price is an estimate
    api: str = "chat"
    url_env: str = ""  # the variable that moves it, as in its maker's own SDK
    bearer: bool = True  # whether the key is a bearer token in the Messages format too


PRESETS = {
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "openai", "responses", "OPENAI_BASE_URL"),
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", "messages", "ANTHROPIC_BASE_URL", bearer=False
    ),
    "getapi": Preset("https://api.getapi.ru/v1", "GETAPI_API_KEY"),
    "rawrter": Preset("https://api.rawrter.com/v1", "RAWRTER_API_KEY"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "google"),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq"),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral"),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", "x-ai"),
    "ollama": Preset("http://localhost:11434/v1"),
    "llamacpp": Preset("http://localhost:8080/v1"),
    "lmstudio": Preset("http://localhost:1234/v1"),
    "vllm": Preset("http://localhost:8000/v1"),
}


CUSTOM = Preset("", bearer=False)
