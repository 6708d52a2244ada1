"""What a worker reports to the journal, how the reports travel, and the orders that come back."""
