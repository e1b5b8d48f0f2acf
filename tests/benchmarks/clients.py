"""The contestants, and the tools that they are given.

To add one, write `@adapter def name(url, model, tools)`. It imports its library, builds a chat, and returns a
function that streams one turn and returns the text.
"""

import asyncio
import json
import time
from functools import partial

from server import MARK

CAP = 60  # seconds for one run
STEPS = 500  # the iteration limit, for each contestant that takes one
KEY, PROMPT = "dummy", "Go."
CALLS = []
RESULT = MARK.ljust(1024, "x")


def lookup_tool(name):
    def tool(query: str, limit: int) -> str:
        """Look up records that match a query."""
        CALLS.append((name, {"query": query, "limit": limit}))
        return RESULT

    tool.__name__ = tool.__qualname__ = name
    return tool


def save(text: str) -> str:
    """Save a document."""
    CALLS.append(("save", {"text": text}))
    return RESULT


def nap(n: int) -> str:
    """Wait for a slow service."""
    time.sleep(0.1)
    CALLS.append(("nap", {"n": n}))
    return RESULT


def tools_for(model):
    if model.startswith("loop"):
        return [lookup_tool(f"tool_{i}") for i in range(1 if model == "loop-1" else 10)]
    return [nap if model.startswith("par") else save]


def spec(f):
    """The tool definition that the two hand-written loops send."""
    types = {str: "string", int: "integer"}
    props = {k: {"type": types[t]} for k, t in f.__annotations__.items() if k != "return"}
    schema = {"type": "object", "properties": props, "required": list(props), "additionalProperties": False}
    return {"type": "function", "function": {"name": f.__name__, "description": f.__doc__, "parameters": schema}}


def wire_calls(calls):
    return [
        {"id": i, "type": "function", "function": {"name": n, "arguments": "".join(a)}} for i, n, a in calls.values()
    ]


ADAPTERS = {}


def adapter(f):
    ADAPTERS[f.__name__] = f
    return f


def ours(url, model, tools, api="chat", waits=False):
    """With default settings: validation, usage and the journal are all on."""
    from nbtools import Chat, tool

    tools = [tool(f, approve="auto", parallel=f is nap) for f in tools]
    chat = Chat(model, base_url=url, api=api, api_key=KEY, tools=tools, max_iterations=STEPS)
    return lambda: (asyncio.run(chat.ask_async(PROMPT)) if waits else chat.ask(PROMPT)).text


ADAPTERS["nbtools"] = ours
ADAPTERS["nb_messages"] = partial(ours, api="messages")
ADAPTERS["nb_responses"] = partial(ours, api="responses")
ADAPTERS["nb_async"] = partial(ours, waits=True)


@adapter
def floor(url, model, tools):
    from concurrent.futures import ThreadPoolExecutor

    import httpx
    from jsonschema import Draft202012Validator

    client = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=CAP)
    specs = [spec(f) for f in tools]
    table = {
        f.__name__: (f, Draft202012Validator(s["function"]["parameters"])) for f, s in zip(tools, specs, strict=True)
    }

    def execute(call):
        f, validator = table[call["function"]["name"]]
        args = json.loads(call["function"]["arguments"])
        validator.validate(args)
        return {"role": "tool", "tool_call_id": call["id"], "content": f(**args)}

    def turn():
        messages = [{"role": "user", "content": PROMPT}]
        for _ in range(STEPS):
            text, calls = [], {}
            body = {"model": model, "messages": messages, "tools": specs, "stream": True}
            with client.stream("POST", "/chat/completions", json=body) as response:
                response.raise_for_status()
                for line in response.iter_lines():
                    if not line.startswith("data: {"):
                        continue
                    for choice in json.loads(line[6:])["choices"]:
                        delta = choice["delta"]
                        if delta.get("content"):
                            text.append(delta["content"])
                        for c in delta.get("tool_calls", ()):
                            if "id" in c:
                                calls[c["index"]] = (c["id"], c["function"]["name"], [])
                            calls[c["index"]][2].append(c["function"]["arguments"])
            if not calls:
                return "".join(text)
            calls = wire_calls(calls)
            messages.append({"role": "assistant", "tool_calls": calls})
            if len(calls) == 1:
                messages.append(execute(calls[0]))
            else:
                with ThreadPoolExecutor(len(calls)) as pool:
                    messages += pool.map(execute, calls)
        raise RuntimeError("too many steps")

    return turn


@adapter
def openai_sdk(url, model, tools):
    from openai import OpenAI

    client = OpenAI(base_url=url, api_key=KEY)
    specs, table = [spec(f) for f in tools], {f.__name__: f for f in tools}

    def turn():
        messages = [{"role": "user", "content": PROMPT}]
        for _ in range(STEPS):
            text, calls = [], {}
            for chunk in client.chat.completions.create(model=model, messages=messages, tools=specs, stream=True):
                for choice in chunk.choices:
                    if choice.delta.content:
                        text.append(choice.delta.content)
                    for c in choice.delta.tool_calls or ():
                        if c.id:
                            calls[c.index] = (c.id, c.function.name, [])
                        calls[c.index][2].append(c.function.arguments)
            if not calls:
                return "".join(text)
            calls = wire_calls(calls)
            messages.append({"role": "assistant", "tool_calls": calls})
            for c in calls:
                result = table[c["function"]["name"]](**json.loads(c["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": c["id"], "content": result})
        raise RuntimeError("too many steps")

    return turn


@adapter
def chatlas(url, model, tools):
    from chatlas import ChatOpenAICompletions

    chat = ChatOpenAICompletions(base_url=url, model=model, api_key=KEY)
    for f in tools:
        chat.register_tool(f)
    return lambda: "".join(chat.stream(PROMPT, echo="none"))


@adapter
def pydantic_ai(url, model, tools):
    from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key=KEY)), tools=tools)
    text = []

    async def collect(ctx, events):
        async for e in events:
            if isinstance(e, PartDeltaEvent) and isinstance(e.delta, TextPartDelta):
                text.append(e.delta.content_delta)
            elif isinstance(e, PartStartEvent) and isinstance(e.part, TextPart):
                text.append(e.part.content)

    def turn():
        agent.run_sync(PROMPT, event_stream_handler=collect, usage_limits=UsageLimits(request_limit=STEPS))
        return "".join(text)

    return turn


@adapter
def openai_agents(url, model, tools):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    backend = agents.OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=url, api_key=KEY))
    agent = agents.Agent(name="bench", model=backend, tools=[agents.function_tool(f) for f in tools])

    async def turn():
        events = agents.Runner.run_streamed(agent, PROMPT, max_turns=STEPS).stream_events()
        wanted = "response.output_text.delta"
        return "".join([e.data.delta async for e in events if e.type == "raw_response_event" and e.data.type == wanted])

    return lambda: asyncio.run(turn())


@adapter
def langchain(url, model, tools):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model=model, base_url=url, api_key=KEY, use_responses_api=False), tools)

    def turn():
        stream = agent.stream({"messages": [("user", PROMPT)]}, {"recursion_limit": 2 * STEPS}, stream_mode="messages")
        return "".join(m.content for m, meta in stream if meta["langgraph_node"] == "model")

    return turn


@adapter
def llm(url, model, tools):
    import llm  # noqa: F401
    from llm.default_plugins.openai_models import Chat

    backend = Chat(model, model_name=model, api_base=url, key=KEY, supports_tools=True)
    conversation = backend.conversation(tools=tools)
    return lambda: "".join(conversation.chain(PROMPT, chain_limit=STEPS, key=KEY))


# For the batch workload, each takes the prompts and returns the answers. The peers do not stream, which is cheaper.
BATCH_ADAPTERS, CONCURRENCY = {}, 64


def batch(name):
    return lambda f: BATCH_ADAPTERS.setdefault(name, f)


@batch("nbtools")
def our_map(url, model):
    import pandas as pd

    from nbtools import Chat

    chat = Chat(model, base_url=url, api_key=KEY)
    return lambda prompts: list(chat.map(pd.DataFrame({"text": prompts}), "{{text}}", concurrency=CONCURRENCY).answer)


@batch("openai_sdk")
def asyncio_loop(url, model):
    from openai import AsyncOpenAI

    async def everything(prompts):
        room = asyncio.Semaphore(CONCURRENCY)

        async def one(prompt):
            async with room:
                reply = await client.chat.completions.create(
                    model=model, messages=[{"role": "user", "content": prompt}]
                )
            return reply.choices[0].message.content

        async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
            return await asyncio.gather(*map(one, prompts))

    return lambda prompts: asyncio.run(everything(prompts))


@batch("chatlas")
def parallel_chat(url, model):
    from chatlas import ChatOpenAICompletions, parallel_chat

    async def everything(prompts):
        chat = ChatOpenAICompletions(base_url=url, model=model, api_key=KEY)
        return [
            one.get_last_turn().text for one in await parallel_chat(chat, prompts, max_active=CONCURRENCY, rpm=10**9)
        ]

    return lambda prompts: asyncio.run(everything(prompts))
