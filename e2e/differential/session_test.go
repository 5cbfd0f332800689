package differential

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "ottla.dev/e2e/harness"
)

// M is a structure of a request, by kmsg's field names. Where a list is wanted, one value stands for a list of itself.
type M map[string]any

// L is a list.
type L []any

// session is one playing of a script on one cluster.
type session struct {
	*subject
	served versions
	// name is unique to this playing, and so serves for its topic, its group and its transactional id.
	name string
	// key is sent in version, and its replies are compared. Other APIs only set the scene, in their newest version.
	key     kmsg.Key
	version int16

	// users each send every request of key, and the script goes on with the reply to the last. With none, admin does.
	users []user

	connections map[route]net.Conn
	transcript  []reply
	failure     any
}

// user is known by a certificate with its name, if it has one.
type user struct{ role, name string }

var admin = user{"admin", AdminUser}

type route struct {
	user
	addr string
}

type reply struct {
	label, role string
	fields      map[string]string
}

func (s *session) play(script func(*session)) {
	s.connections = map[route]net.Conn{}
	defer func() {
		s.failure = recover()
		for _, connection := range s.connections {
			connection.Close()
		}
	}()
	script(s)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// in is the version in which this session sends an API.
func (s *session) in(key kmsg.Key) int16 {
	if key == s.key {
		return s.version
	}
	return s.served[key].MaxVersion
}

// ask sends a request to broker 1. A closed connection is an answer too, and gives nil.
func (s *session) ask(label string, key kmsg.Key, fields M) kmsg.Response {
	return s.askAt(s.Node(1).BrokerAddr, label, key, fields)
}

func (s *session) askBroker(id int32, label string, key kmsg.Key, fields M) kmsg.Response {
	return s.askAt(s.Node(id).BrokerAddr, label, key, fields)
}

func (s *session) askController(label string, key kmsg.Key, fields M) kmsg.Response {
	return s.askAt(s.Node(1).ControllerAddr, label, key, fields)
}

func (s *session) askAt(addr, label string, key kmsg.Key, fields M) kmsg.Response {
	if key != s.key {
		return s.send(addr, key, fields)
	}
	var response kmsg.Response
	users := s.users
	if users == nil {
		users = []user{admin}
	}
	for _, user := range users {
		response = s.sendBy(route{user, addr}, key, fields)
		s.transcript = append(s.transcript, reply{fmt.Sprintf("%s v%d, %s", key.Name(), s.version, label), user.role, flatten(response)})
	}
	return response
}

// try sends a request that changes nothing to broker 1, and only if its reply is to be compared.
func (s *session) try(label string, key kmsg.Key, fields M) {
	if key == s.key {
		s.ask(label, key, fields)
	}
}

// send leaves no trace in the transcript.
func (s *session) send(addr string, key kmsg.Key, fields M) kmsg.Response {
	return s.sendBy(route{admin, addr}, key, fields)
}

func (s *session) dial(by route) net.Conn {
	connection, err := net.Dial("tcp", by.addr)
	check(err)
	switch {
	case s.Security == "":
		return connection
	case by.name == "":
		return tls.Client(connection, s.Authority.Config())
	default:
		return tls.Client(connection, s.Authority.Config(s.Authority.Issue(by.name)))
	}
}

func (s *session) sendBy(by route, key kmsg.Key, fields M) kmsg.Response {
	request := key.Request()
	fill(reflect.ValueOf(request).Elem(), fields)
	request.SetVersion(s.in(key))
	if s.connections[by] == nil {
		s.connections[by] = s.dial(by)
	}
	frame, err := exchange(s.connections[by], request)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		panic(fmt.Sprintf("no reply to %s %v", key.Name(), fields))
	} else if err != nil {
		s.connections[by].Close()
		delete(s.connections, by)
		return nil
	}
	body := kbin.Reader{Src: frame[4:]}
	if request.IsFlexible() && key != kmsg.ApiVersions {
		kmsg.SkipTags(&body)
	}
	response := request.ResponseKind()
	check(response.ReadFrom(body.Src))
	return response
}

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential"))

func exchange(connection net.Conn, request kmsg.Request) ([]byte, error) {
	check(connection.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := connection.Write(formatter.AppendRequest(nil, request, 0)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(connection, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(connection, frame)
	return frame, err
}

// fill sets target from a value of any fitting shape, and leaves the fields that it does not name at their defaults.
func fill(target reflect.Value, value any) {
	given := reflect.ValueOf(value)
	switch list, isList := value.(L); {
	case value == nil:
		target.SetZero()
	case target.Kind() == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		fill(target.Elem(), value)
	case target.Kind() == reflect.Struct:
		target.Addr().MethodByName("Default").Call(nil)
		for name, field := range value.(M) {
			if !target.FieldByName(name).IsValid() {
				panic(fmt.Sprintf("%s has no field %s", target.Type(), name))
			}
			fill(target.FieldByName(name), field)
		}
	case isList:
		target.Set(reflect.MakeSlice(target.Type(), len(list), len(list)))
		for i, item := range list {
			fill(target.Index(i), item)
		}
	case given.CanConvert(target.Type()):
		target.Set(given.Convert(target.Type()))
	default:
		fill(target, L{value})
	}
}

// with is m with some fields changed.
func (m M) with(changes M) M {
	merged := M{}
	for _, fields := range []M{m, changes} {
		for name, value := range fields {
			merged[name] = value
		}
	}
	return merged
}

// until waits for something that the cluster does in its own time.
func (s *session) until(what string, holds func() bool) {
	check(Await(what, func(context.Context) error {
		if !holds() {
			return errors.New("it is not so")
		}
		return nil
	}))
}

// topic is a name with its id, since versions differ in which they send.
type topic struct {
	name string
	id   [16]byte
}

// unknown is no topic of either cluster.
var unknown = topic{"unknown", [16]byte{1, 2, 3}}

func (t topic) and(partitions ...any) M {
	return M{"Topic": t.name, "TopicID": t.id, "Partitions": L(partitions)}
}

// named is for the APIs that know no topic ids.
func (t topic) named(partitions ...any) M { return M{"Topic": t.name, "Partitions": L(partitions)} }

// create makes a topic of two partitions that node 1 leads, and waits until all brokers know.
func (s *session) create(name string, configs ...any) topic {
	created := s.send(s.Node(1).BrokerAddr, kmsg.CreateTopics, M{"Topics": M{
		"Topic": name, "NumPartitions": -1, "ReplicationFactor": -1, "Configs": L(configs),
		"ReplicaAssignment": L{M{"Partition": 0, "Replicas": L{1, 2, 3}}, M{"Partition": 1, "Replicas": L{1, 3, 2}}},
	}}).(*kmsg.CreateTopicsResponse).Topics[0]
	check(kerr.ErrorForCode(created.ErrorCode))
	s.settle()
	return topic{name, s.topicID(name)}
}

func (s *session) topicID(name string) [16]byte {
	described := s.send(s.Node(1).BrokerAddr, kmsg.DescribeTopicPartitions, M{"Topics": M{"Topic": name}})
	return described.(*kmsg.DescribeTopicPartitionsResponse).Topics[0].TopicID
}

// settle waits until every broker has acted on all that the controller has decided. It makes further decisions: Kafka
// shows one before it acts on it, but has acted once it shows the next.
func (s *session) settle() {
	newest := s.newest()
	resource := M{"ResourceType": kmsg.ConfigResourceTypeTopic, "ResourceName": marker}
	for range 2 {
		mark := fmt.Sprint(time.Now().UnixNano())
		change := resource.with(M{"Configs": M{"Name": "retention.bytes", "Value": mark}})
		newest.askController("", kmsg.IncrementalAlterConfigs, M{"Resources": change})
		for _, node := range s.Nodes {
			s.until("the brokers to catch up", func() bool {
				described := newest.askBroker(node.ID, "", kmsg.DescribeConfigs, M{"Resources": resource.with(M{"ConfigNames": "retention.bytes"})})
				configs := described.(*kmsg.DescribeConfigsResponse).Resources[0].Configs
				return len(configs) == 1 && *configs[0].Value == mark
			})
		}
	}
}

// newest sends every API in its newest version, as admin, and leaves no trace.
func (s *session) newest() *session {
	return &session{subject: s.subject, served: s.served, key: -1, connections: s.connections}
}

// marker is the topic whose setting settle changes.
const marker = "marker"

// placeCoordinators has node 1 coordinate every group and transaction.
func placeCoordinators(s *session) {
	s.create(marker)
	for _, name := range []string{"__consumer_offsets", "__transaction_state"} {
		s.create(name, M{"Name": "cleanup.policy", "Value": "compact"})
	}
	for _, id := range []string{"a", "b"} {
		s.until("the coordinators to load", func() bool {
			fetched := s.ask("", kmsg.OffsetFetch, M{"Groups": M{"Group": id}}).(*kmsg.OffsetFetchResponse)
			producer := s.ask("", kmsg.InitProducerID, M{"TransactionalID": id, "TransactionTimeoutMillis": 1000}).(*kmsg.InitProducerIDResponse)
			return fetched.Groups[0].ErrorCode == 0 && producer.ErrorCode == 0
		})
	}
}

// ordered goes through a table of cases in the same order on both clusters.
func ordered[V any](cases map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, label := range slices.Sorted(maps.Keys(cases)) {
			if !yield(label, cases[label]) {
				return
			}
		}
	}
}
