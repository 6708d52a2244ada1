"""What the model is told: prompts, and notes about a resume, a handoff or a guard."""
