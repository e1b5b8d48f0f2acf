"""What happens in a run: the loop, the conversation, a call's state, requests and tool execution."""
