"""What outlives a kernel: the journal, replay files and saved chats."""
