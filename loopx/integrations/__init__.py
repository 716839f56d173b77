"""Outside services: the forge, model services and Lark."""
