/** One GET from inside a lab host. */
export async function request(host, url, ...headers) {
  const flags = headers.flatMap((header) => ["-H", header]);
  const output = await host.run("curl", "--noproxy", "*", "-sSi", "--path-as-is", "-m", "10", ...flags, url);
  const end = output.indexOf("\r\n\r\n");
  return { status: Number(output.split(" ", 2)[1]), head: output.slice(0, end), body: output.slice(end + 4) };
}

/** The whole events in the text of a stream so far, each with the stream's own id. */
export function streamedEvents(text) {
  return [...text.matchAll(/^id: (.+)\ndata: (.+)\n\n/gm)].map(([, streamId, data]) => ({
    streamId,
    event: JSON.parse(data),
  }));
}
