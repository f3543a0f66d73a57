"""What both packages need and neither is about: errors, files, typed documents, programs and nodes."""
