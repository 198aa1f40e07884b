"""Text in any format, as a `document` that knows its lines.

`files` chooses the parser, and `editing` changes the text.
"""
