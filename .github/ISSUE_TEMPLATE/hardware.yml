name: Hardware report
description: A target fails or gives a doubtful figure on your hardware, or it works and you can show that.
body:
  - type: textarea
    id: observed
    attributes:
      label: What happened
      description: The command that you ran, what you expected, and what you got.
    validations:
      required: true
  - type: textarea
    id: bundle
    attributes:
      label: Bundle
      description: >-
        Run `backbench devices --check --bundle bundle.json`, and drop the file here, even if checks
        failed or you had to stop it. It uses none of your models. User names, host names, paths and
        ids are taken out, but a driver can print anything, so read its `stderr` entries first.
    validations:
      required: true
  - type: checkboxes
    id: fixture
    attributes:
      label: Use as a test
      options:
        - label: The bundle may be added to backbench's tests.
