"""What a person sees: the prompt, notifications, explanations and translations."""
