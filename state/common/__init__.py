"""What every layer uses: errors, checks of input, ids, the codec and redaction."""
