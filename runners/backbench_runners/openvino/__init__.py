"""The OpenVINO runner."""
