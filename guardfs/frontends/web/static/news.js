// Follows the server's stream of news. A browser opens at most six connections to one server, so all tabs share
// one stream: the tab that holds a lock reads it, and passes each event on to the others.

const SILENCE_MILLISECONDS = 7000; // the server sends a heartbeat every two seconds
const RETRY_MILLISECONDS = 1000;

// Calls `hear` with {} for each line, and with {isLost, cause} when lines stop coming, until `signal` aborts.
export function followNews(key, connect, hear, signal) {
  const name = `news-${key}`;
  const tabs = new BroadcastChannel(name);
  let connection = null;
  let silence = null;

  function receive(event) {
    if (signal.aborted) return;
    clearTimeout(silence);
    silence = setTimeout(() => {
      connection?.abort();
      receive({ isLost: true });
    }, SILENCE_MILLISECONDS);
    if (event) hear(event);
  }

  function share(event) {
    if (signal.aborted) return;
    tabs.postMessage(event);
    receive(event);
  }

  async function read() {
    connection = new AbortController();
    const reader = (await connect(connection.signal)).body.pipeThrough(new TextDecoderStream()).getReader();
    const next = async () => (await reader.read().catch(() => ({}))).value;
    for (let lines = await next(); lines; lines = await next()) share({});
  }

  async function lead() {
    while (!signal.aborted) {
      share({ isLost: true, cause: await read().catch((error) => error.message) });
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }

  tabs.onmessage = ({ data }) => receive(data);
  signal.onabort = () => {
    connection?.abort();
    tabs.close();
  };
  receive(null);
  navigator.locks.request(name, lead);
}
