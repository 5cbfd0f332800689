// Command kafka-go is a client as ../README.md describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	servers, topic := strings.Split(os.Args[1], ","), os.Args[2]
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		produceInput(servers, topic)
		stop()
	}()
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: servers, Topic: topic, GroupID: topic, MaxWait: time.Second, JoinGroupBackoff: 200 * time.Millisecond,
	})
	for ctx.Err() == nil {
		message, err := reader.FetchMessage(ctx)
		if err == nil {
			fmt.Printf("%s\n", message.Value)
			err = reader.CommitMessages(ctx, message)
		}
		// The reader reports a lost coordinator, and then joins again and repeats what was not committed.
		if err != nil {
			log.Print(err)
		}
	}
	check(reader.Close())
}

func produceInput(servers []string, topic string) {
	transport := &kafka.Transport{MetadataTTL: 500 * time.Millisecond}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		writer := &kafka.Writer{
			Addr: kafka.TCP(servers...), Topic: topic, Transport: transport, RequiredAcks: kafka.RequireAll,
			Balancer: &kafka.Hash{}, BatchTimeout: 50 * time.Millisecond, MaxAttempts: 30,
		}
		check(writer.Compression.UnmarshalText([]byte(words[0])))
		var messages []kafka.Message
		for _, value := range words[1:] {
			messages = append(messages, kafka.Message{Key: []byte(value), Value: []byte(value)})
		}
		check(writer.WriteMessages(context.Background(), messages...))
		check(writer.Close())
	}
}
