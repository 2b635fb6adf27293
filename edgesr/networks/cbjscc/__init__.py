"""CBJSCC, which turns a picture into radio symbols and back."""
