"""Type stubs of the provided modules, from their own signatures."""
