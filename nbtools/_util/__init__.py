"""Small helpers that know nothing of chats or tools."""
