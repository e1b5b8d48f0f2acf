"""The providers that a model's name can start with. To add one, add a row."""

from dataclasses import dataclass, field

from .._util.text import Json

EXAMPLE_MODEL = "openai/gpt-6-luna"  # the hosted model that hints and help texts name


@dataclass(frozen=True)
class Preset:
    url: str
    key_env: str = ""  # none for a server on this machine, which costs nothing
    price_list: str = ""  # its id in genai-prices; without one, a list price is an estimate
    api: str = "chat"
    url_env: str = ""  # the variable that moves it, as in its maker's own SDK
    max_tokens_field: str = "max_tokens"
    bearer: bool = True  # whether the key is a bearer token in the Messages format too
    stream_options: bool = True
    user_after_tool: bool = True  # whether a user message may follow a tool's result
    foreign_reply: Json = field(default_factory=dict)  # what it wants on a reply that another model made
    foreign_call: Json = field(default_factory=dict)  # and on that reply's calls


NEW_LIMIT = "max_completion_tokens"
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1", "OPENAI_API_KEY", "openai", "responses", "OPENAI_BASE_URL", NEW_LIMIT
    ),
    "anthropic": Preset(
        "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic", "messages", "ANTHROPIC_BASE_URL", bearer=False
    ),
    "getapi": Preset("https://api.getapi.ru/v1", "GETAPI_API_KEY"),
    "rawrter": Preset("https://api.rawrter.com/v1", "RAWRTER_API_KEY"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "google", foreign_call=UNSIGNED
    ),
    "deepseek": Preset(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek", foreign_reply={"reasoning_content": " "}
    ),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq", max_tokens_field=NEW_LIMIT),
    "mistral": Preset(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral", stream_options=False, user_after_tool=False
    ),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", "x-ai", max_tokens_field=NEW_LIMIT),
    "ollama": Preset("http://localhost:11434/v1"),
    "llamacpp": Preset("http://localhost:8080/v1"),
    "lmstudio": Preset("http://localhost:1234/v1"),
    "vllm": Preset("http://localhost:8000/v1"),
}


CUSTOM = Preset("", bearer=False)
