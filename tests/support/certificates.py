import subprocess

from tests.support.programs import program


def self_signed(folder):
    """A certificate for 127.0.0.1, and its key."""
    cert, key = folder / "cert", folder / "key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = [program("openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(argv, check=True, capture_output=True)
    return cert, key
