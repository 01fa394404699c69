from standin.emulated_api import publish

publish(__name__)
