"""Made up, and written in pieces so that no scanner takes them for real."""

KEY = "sk-" + "proj-A1b2C3d4" * 3
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIB\nabc=\n-----END RSA PRIVATE KEY-----"
