"""What monitors poll: commands, URLs and files."""
