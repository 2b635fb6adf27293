"""Several files in one response: a form for the page, or Motion JPEG for players."""

import secrets

BOUNDARY = secrets.token_hex(16)
END = f"--{BOUNDARY}--\r\n".encode()


def part(content: bytes, mimetype: str, name: str = "") -> bytes:
    named = f'Content-Disposition: form-data; name="{name}"; filename="{name}"\r\n' if name else ""
    head = f"--{BOUNDARY}\r\n{named}Content-Type: {mimetype}\r\nContent-Length: {len(content)}\r\n"
    return b"".join([head.encode(), b"\r\n", content, b"\r\n"])
