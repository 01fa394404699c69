"""The static rules that instructions share. They see forms, never memory."""
