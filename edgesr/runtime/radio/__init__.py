"""The symbol link: pictures to framed I/Q samples and back. docs/radio.md has the formats."""
