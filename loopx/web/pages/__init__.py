"""The pages for people: rendered on the server, and kept fresh by one small script."""
