"""What a finished run keeps of its victim's behaviour: its policy, and clips."""
