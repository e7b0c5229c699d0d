"""From a file or a table to `Responses`. `pipeline` has the steps, in order."""
