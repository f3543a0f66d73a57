"""The running recorder: rings, spools, the writer process, salvage and retention. It is handed its clock."""
