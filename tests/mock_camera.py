"""An RTSP camera on loopback, which requires a password and sends 16-bit PCM over interleaved TCP."""

import base64
import socketserver
import struct
import threading
from contextlib import contextmanager

PACKET_SAMPLES = 640
SESSION_DESCRIPTION = (
    "v=0\r\ns=camera\r\nt=0 0\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/1\r\na=control:audio\r\n"
)


@contextmanager
def run_camera(samples, credentials):
    """Yield the port. Each connection gets all `samples`, and is then closed."""
    authorization = "Basic " + base64.b64encode(credentials.encode()).decode()

    class RtspHandler(socketserver.StreamRequestHandler):
        def handle(self):
            while method := self.rfile.readline().decode().partition(" ")[0]:
                headers = dict(line.split(": ", 1) for line in iter(lambda: self.rfile.readline().decode().strip(), ""))
                status, body = "200 OK", SESSION_DESCRIPTION if method == "DESCRIBE" else ""
                if headers.get("Authorization") != authorization:
                    status, body = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"', ""
                self.wfile.write(
                    f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\nContent-Length: {len(body)}\r\n"
                    f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n{body}".encode()
                )
                if method == "PLAY":
                    self.send_samples()
                    return

        def send_samples(self):
            for sequence_number, start in enumerate(range(0, len(samples), PACKET_SAMPLES)):
                packet = struct.pack(">BBHII", 0x80, 96, sequence_number, start, 1)
                packet += samples[start : start + PACKET_SAMPLES].astype(">i2").tobytes()
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)

    with run_server(socketserver.TCPServer(("127.0.0.1", 0), RtspHandler)) as port:
        yield port


@contextmanager
def run_server(server):
    """Serve in a thread, and yield the port."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
