"""A stand-in for the vendors' models, which answers from a script in Gemini's or OpenAI's Responses format.

Run as `python scripted_model.py SCRIPT REQUESTS`. SCRIPT is a JSON list of the tool calls of each coming answer.
Once it is used up, the model says "Done". REQUESTS gets a line for each request.
"""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PORT = 8642
"""Always free, since each test has a network namespace of its own."""


def gemini_events(calls):
    parts = [{"functionCall": call} for call in calls] or [{"text": "Done"}]
    return [{"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}]


def responses_events(calls):
    done = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    items = [{"call_id": f"call_{uuid.uuid4().hex}", **call} for call in calls] or [done]
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    return [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": response},
    ]


def serve(script, requests):
    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.endswith("/responses"):
                self.answer(request, responses_events)
            elif ":streamGenerateContent" in self.path:
                self.answer(request, gemini_events)
            else:
                self.send_error(404)

        def answer(self, request, events):
            with requests.open("a") as log:
                print(json.dumps(request), file=log)
            calls, *later = json.loads(script.read_text()) or [[]]
            script.write_text(json.dumps(later))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events(calls):
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", PORT), Model) as server:
        server.serve_forever()


if __name__ == "__main__":
    serve(*map(Path, sys.argv[1:]))
