"""What recorded JSON values mean: their paths, placeholders, chat messages and tool errors."""
