// Decodes every message of an MCAP with both viewers' parsers, and prints each topic's count and first message.
const { readFileSync } = require("node:fs");
const { McapIndexedReader } = require("@mcap/core");
const { loadDecompressHandlers } = require("@mcap/support");

async function read(bytes, maker) {
  const { parse } = require(`@${maker}/rosmsg`);
  const { MessageReader } = require(`@${maker}/rosmsg2-serialization`);
  const readable = {
    size: async () => BigInt(bytes.length),
    read: async (offset, size) => Uint8Array.from(bytes.subarray(Number(offset), Number(offset + size))),
  };
  const file = await McapIndexedReader.Initialize({ readable, decompressHandlers: await loadDecompressHandlers() });
  const readers = new Map(), topics = {};
  for (const [id, channel] of file.channelsById) {
    const schema = file.schemasById.get(channel.schemaId);
    readers.set(id, new MessageReader(parse(new TextDecoder().decode(schema.data), { ros2: true })));
    topics[channel.topic] = { type: schema.name, count: 0 };
  }
  for await (const message of file.readMessages()) {
    const topic = topics[file.channelsById.get(message.channelId).topic];
    const decoded = readers.get(message.channelId).readMessage(message.data);
    topic.first ??= decoded;
    topic.count++;
  }
  return topics;
}

(async () => {
  const bytes = readFileSync(process.argv[2]);
  const found = { foxglove: await read(bytes, "foxglove"), lichtblick: await read(bytes, "lichtblick") };
  const plain = (_, value) => (typeof value === "bigint" ? Number(value) : ArrayBuffer.isView(value) ? [...value] : value);
  console.log(JSON.stringify(found, plain));
})();
