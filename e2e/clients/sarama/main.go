// Command sarama is a client as ../README.md describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

func config() *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 200 * time.Millisecond
	config.Consumer.Retry.Backoff = 200 * time.Millisecond
	config.Producer.Idempotent, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	config.Producer.Return.Successes, config.Producer.Retry.Max = true, 100
	return config
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s\n", message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func main() {
	servers, topic := strings.Split(os.Args[1], ","), os.Args[2]
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		produceInput(servers, topic)
		stop()
	}()
	group, err := sarama.NewConsumerGroup(servers, topic, config())
	check(err)
	// Each call lasts for one generation of the group, or until its coordinator is lost.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{topic}, printer{}); err != nil {
			log.Print(err)
		}
	}
	check(group.Close())
}

func produceInput(servers []string, topic string) {
	producers := map[string]sarama.SyncProducer{}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		if producers[words[0]] == nil {
			config := config()
			check(config.Producer.Compression.UnmarshalText([]byte(words[0])))
			producer, err := sarama.NewSyncProducer(servers, config)
			check(err)
			producers[words[0]] = producer
		}
		var messages []*sarama.ProducerMessage
		for _, value := range words[1:] {
			messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(value), Value: sarama.StringEncoder(value)})
		}
		check(producers[words[0]].SendMessages(messages))
	}
}
