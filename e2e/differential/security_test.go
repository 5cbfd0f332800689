package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var securityScripts = []script{
	about(noLogin, kmsg.SASLHandshake, kmsg.SASLAuthenticate),
	about(acls, kmsg.CreateACLs, kmsg.DescribeACLs, kmsg.DeleteACLs),
	about(credentials, kmsg.AlterUserSCRAMCredentials, kmsg.DescribeUserSCRAMCredentials),
	about(quotas, kmsg.AlterClientQuotas, kmsg.DescribeClientQuotas),
}

func noLogin(s *session) {
	s.try("without SASL", kmsg.SASLHandshake, M{"Mechanism": "PLAIN"})
	s.try("without SASL", kmsg.SASLAuthenticate, M{"SASLAuthBytes": []byte("\x00a\x00b")})
}

func allowing(principal string, operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) M {
	return M{
		"ResourceType": kind, "ResourceName": name, "ResourcePatternType": kmsg.ACLResourcePatternTypeLiteral,
		"Principal": principal, "Host": "*", "Operation": operation, "PermissionType": kmsg.ACLPermissionTypeAllow,
	}
}

func acls(s *session) {
	const anything, match, prefixed = 1, 2, 4
	principal := "User:" + s.name
	acl := allowing(principal, read, aTopic, "orders")
	for label, change := range ordered(map[string]M{
		"no name": {"ResourceName": ""}, "a principal without a type": {"Principal": "alice"}, "no host": {"Host": ""},
		"a bad range": {"Host": "10.0.0.0/99"}, "another cluster": {"ResourceType": theCluster},
	}) {
		s.try(label, kmsg.CreateACLs, M{"Creations": acl.with(change)})
	}
	s.ask("some, one of them twice", kmsg.CreateACLs, M{"Creations": L{
		acl, acl, acl.with(M{"ResourceName": "*"}), acl.with(M{"ResourceName": "or", "ResourcePatternType": prefixed}),
		acl.with(M{"ResourceType": aGroup, "Host": "10.0.0.0/8", "PermissionType": kmsg.ACLPermissionTypeDeny}),
	}})
	s.settle()

	all := M{"ResourceType": anything, "ResourcePatternType": anything, "Principal": principal, "Operation": anything, "PermissionType": anything}
	filters := map[string]M{
		"a host": {"Host": "10.0.0.0/8"}, "a name": {"ResourceName": "orders"}, "another operation": {"Operation": describe},
		"prefixes": {"ResourcePatternType": prefixed}, "what bears on a name": {"ResourceName": "orders-1", "ResourcePatternType": match}, "whatever": {},
	}
	for label, change := range ordered(filters) {
		s.try(label, kmsg.DescribeACLs, all.with(change))
		s.try(label, kmsg.DeleteACLs, M{"Filters": all.with(change)})
	}
}

func credentials(s *session) {
	set := M{"Name": s.name, "Mechanism": 1, "Iterations": 4096, "Salt": []byte("salt"), "SaltedPassword": make([]byte, 32)}
	for label, change := range ordered(map[string]M{
		"no name": {"Name": ""}, "an unknown mechanism": {"Mechanism": 9}, "too few iterations": {"Iterations": 4095}, "too many iterations": {"Iterations": 16385},
	}) {
		s.try(label, kmsg.AlterUserSCRAMCredentials, M{"Upsertions": set.with(change)})
	}
	deletion := M{"Name": s.name, "Mechanism": 1}
	s.try("a user twice", kmsg.AlterUserSCRAMCredentials, M{"Upsertions": L{set, set.with(M{"Mechanism": 2})}})
	s.try("deleting what is not there", kmsg.AlterUserSCRAMCredentials, M{"Deletions": deletion})
	s.ask("one", kmsg.AlterUserSCRAMCredentials, M{"Upsertions": set})
	s.ask("another", kmsg.AlterUserSCRAMCredentials, M{"Upsertions": set.with(M{"Mechanism": 2, "Iterations": 8192})})
	s.settle()
	s.try("all", kmsg.DescribeUserSCRAMCredentials, M{"Users": L{}})
	s.try("one known, one not and one twice", kmsg.DescribeUserSCRAMCredentials, M{"Users": L{M{"Name": s.name}, M{"Name": "a"}, M{"Name": "b"}, M{"Name": "b"}}})
	s.ask("a deletion", kmsg.AlterUserSCRAMCredentials, M{"Deletions": deletion})
}

func quotas(s *session) {
	user, anyClient := M{"Type": "user", "Name": s.name}, M{"Type": "client-id"}
	rate := func(key string, value float64) M { return M{"Key": key, "Value": value} }
	entry := M{"Entity": user, "Ops": rate("producer_byte_rate", 1000)}
	for label, change := range ordered(map[string]M{
		"no entity": {"Entity": L{}}, "an unknown type": {"Entity": M{"Type": "colour"}}, "an empty name": {"Entity": user.with(M{"Name": ""})},
		"an address with a user": {"Entity": L{user, M{"Type": "ip"}}}, "a key for users on an address": {"Entity": M{"Type": "ip"}},
		"an address":     {"Entity": M{"Type": "ip", "Name": "192.0.2.1"}, "Ops": rate("connection_creation_rate", 5)},
		"an unknown key": {"Ops": rate("colour", 1)}, "zero": {"Ops": rate("request_percentage", 0)}, "half a byte": {"Ops": rate("consumer_byte_rate", 1.5)},
		"a key twice": {"Ops": L{entry["Ops"], entry["Ops"]}}, "removing what is not there": {"Ops": M{"Key": "request_percentage", "Remove": true}},
	}) {
		s.try(label, kmsg.AlterClientQuotas, M{"Entries": entry.with(change), "ValidateOnly": true})
	}
	pair := M{"Entity": L{user, anyClient}, "Ops": L{rate("request_percentage", 12.5), rate("controller_mutation_rate", 3)}}
	s.ask("a user", kmsg.AlterClientQuotas, M{"Entries": entry})
	s.ask("its clients", kmsg.AlterClientQuotas, M{"Entries": pair})
	s.settle()

	named, byDefault := M{"EntityType": "user", "Match": s.name}, M{"EntityType": "client-id", "MatchType": 1}
	for label, components := range ordered(map[string]L{
		"a default": {named, byDefault}, "any name": {named, byDefault.with(M{"MatchType": 2})}, "nobody": {named.with(M{"Match": "nobody"})},
		"a type twice": {named, named}, "an unknown type": {named.with(M{"EntityType": "colour"})}, "no name": {named.with(M{"Match": nil})},
		"an address with a user": {named, byDefault.with(M{"EntityType": "ip"})},
	}) {
		s.try(label, kmsg.DescribeClientQuotas, M{"Components": components})
	}
	s.try("strictly", kmsg.DescribeClientQuotas, M{"Components": named, "Strict": true})
}
