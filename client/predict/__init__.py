"""Score new patients with trained models, offline. This is the Python API; docs/predict.md has an example."""

from client.predict.inputs import patients_of_site, single_patient
from client.predict.models import Models, Prediction
from client.predict.outputs import save_patient
from common.errors import UserError

__all__ = ["Models", "Prediction", "UserError", "patients_of_site", "save_patient", "single_patient"]
