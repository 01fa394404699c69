# The labels that docs/how-to/ci-workflow.yml gives its device runners.
self-hosted-runner:
  labels: [inf2, trn1, trn2, trn3]
