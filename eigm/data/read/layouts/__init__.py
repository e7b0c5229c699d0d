"""From a table as a platform or a person lays it out to one with a row an answer."""
