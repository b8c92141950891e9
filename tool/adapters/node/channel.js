// Frames and tensors of the worker protocol, on descriptor 3.
'use strict';
const fs = require('node:fs');

const DESCRIPTOR = 3;
const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array, bool: Uint8Array };

/** @typedef {{dtype: keyof typeof ARRAYS, shape: number[], offset: number}} Description */
/** @typedef {{dtype: string, shape: number[], data: any}} Value */

/** @param {number} size @returns {Buffer | null} */
function read(size) {
  const bytes = Buffer.alloc(size);
  for (let done = 0; done < size; ) {
    const count = fs.readSync(DESCRIPTOR, bytes, done, size - done, null);
    if (count === 0) return null;
    done += count;
  }
  return bytes;
}

/** @returns {{header: any, payload: Buffer} | null} */
function receive() {
  const lengths = read(16);
  const header = lengths && read(Number(lengths.readBigUInt64LE(0)));
  const payload = lengths && read(Number(lengths.readBigUInt64LE(8)));
  return header && payload && { header: JSON.parse(header.toString()), payload };
}

/** The tensors of one reply. */
class Payload {
  /** @type {Uint8Array[]} */
  parts = [];
  size = 0;

  /** @param {Value} value @returns {object} */
  add({ dtype, shape, data }) {
    const description = { dtype, shape, offset: this.size };
    // A copy: the wasm backend hands out views of its heap.
    const bytes = new Uint8Array(Math.ceil(data.byteLength / 8) * 8);
    bytes.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    this.parts.push(bytes);
    this.size += bytes.length;
    return description;
  }
}

/** @param {object} header @param {Payload} payload */
function send(header, payload = new Payload()) {
  const text = Buffer.from(JSON.stringify(header, (_, value) => (typeof value === 'string' ? Buffer.from(value).toString() : value)));
  const lengths = Buffer.alloc(16);
  lengths.writeBigUInt64LE(BigInt(text.length), 0);
  lengths.writeBigUInt64LE(BigInt(payload.size), 8);
  const frame = Buffer.concat([lengths, text, ...payload.parts]);
  for (let done = 0; done < frame.length; ) done += fs.writeSync(DESCRIPTOR, frame, done);
}

/** @param {Description} description @param {Buffer} payload @returns {Value} */
function decode({ dtype, shape, offset }, payload) {
  const start = payload.byteOffset + offset;
  const bytes = shape.reduce((a, b) => a * b, ARRAYS[dtype].BYTES_PER_ELEMENT);
  const copy = /** @type {ArrayBuffer} */ (payload.buffer.slice(start, start + bytes));
  return { dtype, shape, data: new ARRAYS[dtype](copy) };
}

/**
 * The case's inputs with a query's edits applied to copies.
 * @param {Map<string, Value>} values @param {any[]} edits @param {Buffer} payload
 * @returns {Map<string, Value>}
 */
function edited(values, edits, payload) {
  const result = new Map(values);
  for (const edit of edits) {
    const fresh = decode(edit.values, payload);
    const old = /** @type {Value} */ (values.get(edit.input));
    const data = edit.indices ? old.data.slice() : fresh.data;
    if (edit.indices) {
      decode(edit.indices, payload).data.forEach((/** @type {bigint} */ i, /** @type {number} */ k) => (data[Number(i)] = fresh.data[k]));
    }
    result.set(edit.input, { ...old, data });
  }
  return result;
}

module.exports = { Payload, decode, edited, receive, send };
