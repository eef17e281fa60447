"""`report.html`: one offline page drawn from the figures, the manifest and the tokenizer."""
