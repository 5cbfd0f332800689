const readline = require('node:readline')
const { CompressionTypes, Kafka, logLevel, Partitioners } = require('kafkajs')

const [servers, topic] = process.argv.slice(2)
const logCreator = () => entry => console.error(entry.log.message)
const kafka = new Kafka({ brokers: servers.split(','), logLevel: logLevel.WARN, logCreator, retry: { retries: 10 } })
const codecs = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }

async function main() {
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 200 })
  await consumer.subscribe({ topic, fromBeginning: true })
  await consumer.run({ eachMessage: async ({ message }) => console.log(message.value.toString()) })
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [codec, ...values] = line.split(' ')
    await producer.send({ topic, compression: codecs[codec], messages: values.map(value => ({ key: value, value })) })
  }
  await Promise.all([producer.disconnect(), consumer.disconnect()])
}

main()
