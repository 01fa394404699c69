"""What a launch remembers as it runs: its cores, call sites, log and findings."""
