"""The methods of ``NkiTensor`` that make another view of its memory."""
