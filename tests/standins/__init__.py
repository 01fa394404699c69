"""Stand-ins for AWS's SDK and devices: as strict as its documents, and able to fail."""
