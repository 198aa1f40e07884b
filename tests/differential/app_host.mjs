// A host for MCP Apps: the page is in a sandboxed frame in Chromium, behind the official bridge.

import { createRequire } from "node:module";

const from = (folder) => createRequire(new URL(`../../.peers/${folder}/`, import.meta.url));
const { chromium } = from("agents")("playwright-core");
const { AppBridge, getToolUiResourceUri } = from("more")("@modelcontextprotocol/ext-apps/app-bridge");

let browser, page, bridge;

// The bridge runs here, beside its client, so the frame's messages are carried in and out.
async function transportTo(page) {
  const transport = {
    async start() {},
    async close() {},
    send: (message) => page.evaluate((it) => frames[0].postMessage(it, "*"), message),
  };
  await page.exposeFunction("toHost", (message) => transport.onmessage(message));
  await page.setContent('<iframe sandbox="allow-scripts" width="800" height="700"></iframe>');
  await page.evaluate(() => addEventListener("message", ({ data }) => toHost(data)));
  return transport;
}

// Resolves once the answer to the page's first tool call has been sent to it.
function watchForCall(transport) {
  const { onmessage, send } = transport;
  let request;
  return new Promise((resolve) => {
    transport.onmessage = (message) => {
      if (message.method === "tools/call") request ??= message;
      onmessage(message);
    };
    transport.send = async (message) => {
      await send(message);
      const { id, method, result, error } = message;
      if (request && !method && id === request.id) resolve({ ...request.params, result, error });
    };
  });
}

// Calls `tool` as a model would, and shows its page with the result. Presses the button `press`, if
// there is one, and gives the call that the page then makes.
export async function showApp(client, { executablePath, tool, press }) {
  const { tools } = await client.listTools();
  const uri = getToolUiResourceUri(tools.find(({ name }) => name === tool));
  const [{ text: html, mimeType }] = (await client.readResource({ uri })).contents;
  const result = await client.callTool({ name: tool, arguments: {} });

  browser ??= await chromium.launch({ executablePath });
  page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  const transport = await transportTo(page);
  bridge = new AppBridge(client, { name: "test-host", version: "1" }, { serverTools: {} });
  const initialized = new Promise((resolve) => bridge.addEventListener("initialized", resolve));
  await bridge.connect(transport);
  const called = watchForCall(transport);

  await page.locator("iframe").evaluate((frame, text) => void (frame.srcdoc = text), html);
  await initialized;
  await bridge.sendToolInput({ arguments: {} });
  await bridge.sendToolResult(result);
  if (press) await page.frameLocator("iframe").locator(press).click();
  return { mimeType, call: await called };
}

// Waits until the page shows `text` in `selector`, and closes it.
export async function readApp({ selector, text }) {
  const element = page.frameLocator("iframe").locator(selector, { hasText: new RegExp(text) });
  const shown = await element.textContent();
  await bridge.close();
  await page.close();
  return shown;
}
