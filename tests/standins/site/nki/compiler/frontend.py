def resolve_frontend_cls():
    return object
