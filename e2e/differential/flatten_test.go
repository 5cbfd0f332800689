package differential

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	// ignored fields are wording, or depend on the machine.
	ignored = regexp.MustCompile(`^(Version|UnknownTags|ErrorMessage|Documentation|Dir|TotalBytes|UsableBytes)$`)
	// varying fields are ids, times and places in the metadata log. Only whether they are set is compared.
	varying = regexp.MustCompile(`(^Port|ControllerID|LastTimestamp|ProducerID|ProducerIDStart|SessionID|FinalizedFeaturesEpoch|BrokerEpoch|LastFetchTimestamp|LastCaughtUpTimestamp|StartTimestamp|LogAppendTime|LogEndOffset)$`)
	// randomIDs are in the text of member and cluster ids.
	randomIDs = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|^[\w-]{21}[AQgw]$`)
	// places are in the values of settings.
	places = regexp.MustCompile(`127\.0\.0\.1:\d+|^/.*/node-\d`)
	// identities are the fields that tell the items of a list apart, whose order means nothing.
	identities = []string{"Topic", "Partition", "Group", "Key", "TransactionalID", "ResourceType", "ResourceName", "Name", "Feature", "ApiKey", "NodeID", "ReplicaID", "InstanceID", "MemberID",
		"User", "Type", "Mechanism", "ResourcePatternType"}
)

// flatten lists a reply's fields by path, such as Topics[orders].Partitions[0].ErrorCode.
func flatten(response kmsg.Response) map[string]string {
	if response == nil {
		return map[string]string{"Reply": "the connection closed"}
	}
	if quorum, isQuorum := response.(*kmsg.DescribeQuorumResponse); isQuorum && len(quorum.Topics) > 0 {
		log := &quorum.Topics[0].Partitions[0]
		log.HighWatermark = min(log.HighWatermark, 1)
	}
	fields := map[string]string{}
	visit(fields, "Reply", reflect.ValueOf(response))
	return fields
}

func visit(fields map[string]string, path string, value reflect.Value) {
	switch value = reflect.Indirect(value); {
	case value.Kind() == reflect.Struct:
		fields[path] = "present"
		for field, member := range value.Fields() {
			if !ignored.MatchString(field.Name) {
				visit(fields, path+"."+field.Name, member)
			}
		}
	case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
		var items []reflect.Value
		for _, item := range value.Seq2() {
			items = append(items, item)
		}
		// Those that are known only by an id, which differs between the clusters, go by what else they hold.
		slices.SortStableFunc(items, func(a, b reflect.Value) int {
			if order := strings.Compare(identity(a), identity(b)); order != 0 || identity(a) != "" {
				return order
			}
			return strings.Compare(contents(a), contents(b))
		})
		for _, item := range items {
			itemPath := fmt.Sprintf("%s[%s]", path, identity(item))
			for fields[itemPath] != "" {
				itemPath += "'"
			}
			visit(fields, itemPath, item)
		}
	default:
		fields[path] = show(path[strings.LastIndexByte(path, '.')+1:], value)
	}
}

func contents(item reflect.Value) string {
	fields := map[string]string{}
	visit(fields, "", item)
	return fmt.Sprint(fields)
}

func identity(item reflect.Value) string {
	var parts []string
	for _, name := range identities {
		if field := reflect.Indirect(item.FieldByName(name)); field.IsValid() {
			parts = append(parts, strings.Trim(show(name, field), `"`))
		}
	}
	return strings.Join(parts, " ")
}

func show(name string, value reflect.Value) string {
	if !value.IsValid() {
		return "null"
	}
	switch v := value.Interface().(type) {
	case string:
		if strings.HasSuffix(name, "ID") && name != "TransactionalID" {
			v = randomIDs.ReplaceAllString(v, "ID")
		}
		return fmt.Sprintf("%q", places.ReplaceAllString(v, "PLACE"))
	case [16]byte:
		return map[bool]string{true: "zero", false: "set"}[v == [16]byte{}]
	case []byte:
		if name == "RecordBatches" {
			return showBatches(v)
		}
		return fmt.Sprintf("%q", v)
	case []string:
		return fmt.Sprintf("%q", slices.Sorted(slices.Values(v)))
	case []int32:
		if name != "Replicas" {
			v = slices.Sorted(slices.Values(v))
		}
		return fmt.Sprint(v)
	case int16:
		if err := kerr.TypedErrorForCode(v); err != nil && strings.HasSuffix(name, "ErrorCode") {
			return err.Message
		}
	}
	if port, isPort := value.Interface().(uint16); isPort {
		value = reflect.ValueOf(int(port))
	}
	if value.CanInt() && varying.MatchString(name) && (value.Int() > 0 || value.Int() == 0 && name != "SessionID" && name != "Port") {
		return "set"
	}
	return fmt.Sprint(value.Interface())
}

// showBatches leaves out what differs by right: producer ids, the times of markers, and so the checksums.
func showBatches(bytes []byte) string {
	var shown []string
	for len(bytes) >= 12 {
		size := 12 + int(binary.BigEndian.Uint32(bytes[8:]))
		var b kmsg.RecordBatch
		if size > len(bytes) || b.ReadFrom(bytes[:size]) != nil {
			break // Readers drop a batch that the byte limit has cut.
		}
		shown = append(shown, fmt.Sprintf("at %d epoch %d attributes %#x producer epoch %d sequence %d %x",
			b.FirstOffset, b.PartitionLeaderEpoch, b.Attributes, b.ProducerEpoch, b.FirstSequence, b.Records))
		bytes = bytes[size:]
	}
	return fmt.Sprint(shown)
}
