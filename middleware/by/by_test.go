package by_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"
	uuid "github.com/satori/go.uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/http/keys"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/by"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	maxBody  = 10 << 20
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

var router = sync.OnceValue(func() *gin.Engine { return gin.New() })

// sample is a request. Its zero fields stand for a POST of JSON to /.
type sample struct {
	method, target, contentType, body string
	header                            []string
}

func (s sample) context() *gin.Context {
	c := gin.CreateTestContextOnly(httptest.NewRecorder(), router())
	header := append([]string{"Content-Type", cmp.Or(s.contentType, jsonType)}, s.header...)
	c.Request = testkit.Request(cmp.Or(s.method, http.MethodPost), "http://shop.test"+cmp.Or(s.target, "/"), s.body, header...)
	return c
}

func read(key by.Key, c *gin.Context) ([]string, error) {
	return keys.Values(keys.Of(key), &keys.Source{C: c, HTTP: c.Request, MaxBody: maxBody})
}

func value(t *testing.T, key by.Key, s sample) string {
	t.Helper()
	values, err := read(key, s.context())
	require.NoError(t, err)
	return strings.Join(values, "|")
}

func refused(t *testing.T, key by.Key, c *gin.Context, code middleware.Code, cause string) {
	t.Helper()
	_, err := read(key, c)
	var problem *middleware.Problem
	require.ErrorAs(t, err, &problem)
	assert.Equal(t, code, problem.Code, problem.Detail)
	assert.Contains(t, problem.Detail, cause)
}

func form(body string) sample { return sample{contentType: formType, body: body} }

func xmlBody(body string) sample { return sample{contentType: "text/xml", body: body} }

// upload makes a multipart form of names and values. A name with @ is a file's.
func upload(fields ...string) sample {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		var part io.Writer
		if name, file, ok := strings.Cut(fields[i], "@"); ok {
			part, _ = w.CreateFormFile(name, file)
		} else {
			part, _ = w.CreateFormField(name)
		}
		_, _ = io.WriteString(part, fields[i+1])
	}
	_ = w.Close()
	return sample{contentType: w.FormDataContentType(), body: body.String()}
}

func TestValues(t *testing.T) {
	id := by.JSON("id")
	for name, tc := range map[string]struct {
		key  by.Key
		in   sample
		want string
	}{
		"string":           {id, sample{body: `{"id":"42"}`}, "42"},
		"number":           {id, sample{body: ` { "id" : 42 }` + "\r\n"}, "42"},
		"float spelling":   {id, sample{body: `{"id":4.20e1}`}, "42"},
		"fraction":         {id, sample{body: `{"id":-50e-3}`}, "-0.05"},
		"negative zero":    {id, sample{body: `{"id":-0.0}`}, "0"},
		"huge exponent":    {id, sample{body: `{"id":10E999998}`}, "1e999999"},
		"64 bits":          {id, sample{body: `{"id":9007199254740993}`}, "9007199254740993"},
		"byte order mark":  {id, sample{body: "\ufeff{\"id\":1}"}, "1"},
		"marked form":      {by.Form("id"), form("\ufeffid=1"), "1"},
		"XML":              {by.XML("id"), xmlBody("\ufeff<?xml version='1.0'?>\n<xml><x><id>2</id></x><n:id>\n <![CDATA[a<]]>&amp;<!-- -->b </n:id></xml>\n"), "a<&b"},
		"XML as JSON":      {by.XML("a.id"), sample{body: `<x><a><id>1</id></a></x>`}, "1"},
		"one XML repeat":   {by.XML("item.1.sku"), xmlBody(`<x><item><sku>a</sku></item><item><sku>b</sku></item></x>`), "b"},
		"every XML repeat": {by.XML("item.*.sku"), xmlBody(`<x><item><sku>a</sku></item><item><sku>b</sku></item></x>`), "a|b"},
		"boolean":          {id, sample{body: `{"id":false}`}, "false"},
		"escapes":          {id, sample{body: `{"\u0069d":"\u00e9\/\ud83d\ude00"}`}, "é/😀"},
		"case":             {id, sample{body: `{"ID":1}`}, "1"},
		"Kelvin sign":      {by.JSON("sku"), sample{body: "{\"ſ\u212au\":1}"}, "1"},
		"charset":          {id, sample{contentType: "application/json; charset=UTF-8", body: `{"id":1}`}, "1"},
		"curl's default":   {id, form(`{"id":1,"note":"50%;"}`), "1"},
		"others' faults":   {id, sample{body: "{\"a\":1,\"a\":\"\xff\",\"id\":1}"}, "1"},
		"nested":           {by.JSON("a.b"), sample{body: `{"b":0,"a":{"b":1}}`}, "1"},
		"index":            {by.JSON("a.1.b"), sample{body: `{"a":[{"b":1},{"b":2}]}`}, "2"},
		"every":            {by.JSON("a.*.b.*"), sample{body: `{"a":[{"b":[1,2]},{"b":[]},{"b":["x"]}]}`}, "1|2|x"},
		"header":           {by.Header("x-id"), sample{header: []string{"X-Id", "a, b", "X-Id", "a, b"}}, "a, b"},
		"host":             {by.Header("host"), sample{}, "shop.test"},
		"query":            {by.Query("q"), sample{target: "/?q=a+b&q=a%20b&bad=%"}, "a b"},
		"form":             {by.Form("q"), form("x=1&q=a+b"), "a b"},
		"form in charset":  {by.Form("q"), sample{contentType: formType + "; charset=utf-8", body: "%71=a%20b"}, "a b"},
		"form in query":    {by.Form("q"), sample{method: "GET", target: "/?q=1"}, "1"},
		"multipart":        {by.Form("q"), upload("f@a.txt", "data", "q", "a b"), "a b"},
		"constant":         {by.Const("all"), sample{}, "all"},
		"fold":             {by.Fold(id), sample{body: `{"id":" Ann@Example.COM\n"}`}, "ann@example.com"},
		"map over several": {by.Map(by.JSON("*"), strings.ToUpper), sample{body: `["a","b"]`}, "A|B"},
	} {
		t.Run(name, func(t *testing.T) {
			c := tc.in.context()
			got, err := read(tc.key, c)
			require.NoError(t, err)
			assert.Equal(t, tc.want, strings.Join(got, "|"))
			rest, err := io.ReadAll(c.Request.Body)
			require.NoError(t, err)
			assert.Equal(t, tc.in.body, string(rest), "the handler gets the whole body")
		})
	}
}

func TestMissingValues(t *testing.T) {
	for _, body := range []string{``, " \n", `{}`, `null`, `[]`, `7`, `{"id":null}`, `{"id":""}`, `{"id":{}}`, `{"id":[]}`, `{"a":{"id":1}}`} {
		refused(t, by.JSON("id"), sample{body: body}.context(), middleware.KeyMissing, `JSON field "id"`)
	}
	for _, body := range []string{`[]`, `[{"id":1},{}]`, `{"*":{"id":1}}`} {
		refused(t, by.JSON("*.id"), sample{body: body}.context(), middleware.KeyMissing, `"*.id"`)
	}
	for name, key := range map[string]by.Key{
		`header "X-Id"`: by.Header("X-Id"), `query parameter "q"`: by.Query("q"), `form field "f"`: by.Form("f"),
		`path parameter "p"`: by.Param("p"), `"blank"`: by.Fold(by.JSON("blank")), `"b"`: by.Join(by.Const("a"), by.JSON("b")),
		`"5"`: by.JSON("5"), "key": by.Func(func(*gin.Context) (string, error) { return "", nil }),
	} {
		refused(t, key, sample{target: "/?q=&f=1", body: `{"blank":" "}`}.context(), middleware.KeyMissing, name)
	}
	refused(t, by.Body(), sample{}.context(), middleware.KeyMissing, "the body")
}

func TestInvalidRequestsNameTheCause(t *testing.T) {
	id := by.JSON("id")
	deep := strings.Repeat("[", 1<<20)
	for name, tc := range map[string]struct {
		key   by.Key
		in    sample
		cause string
	}{
		"twice":              {id, sample{body: `{"id":1,"id":2}`}, "ambiguous"},
		"twice in case":      {id, sample{body: `{"id":null,"Id":2}`}, "ambiguous"},
		"parent twice":       {by.JSON("a.id"), sample{body: `{"a":{"id":1},"A":{"id":2}}`}, "ambiguous"},
		"JSON and form":      {id, form(`{"id":1,"x":"&id=2&"}`), "ambiguous"},
		"JSON and query":     {id, sample{method: "GET", target: "/?id=2", body: `{"id":1}`}, "ambiguous"},
		"JSON and a Go name": {by.JSON("order_id"), sample{target: "/?OrderID=2", contentType: "text/plain", body: `{"order_id":1}`}, "ambiguous"},
		"JSON and XML":       {id, sample{contentType: "application/xml", body: `{"id":1,"x":"<a><ID>2</ID></a>"}`}, "ambiguous"},
		"headers":            {by.Header("X"), sample{header: []string{"X", "1", "X", "2"}}, "ambiguous"},
		"queries":            {by.Query("q"), sample{target: "/?q=1&q=2"}, "ambiguous"},
		"body beats query":   {by.Query("q"), sample{target: "/?q=1", contentType: formType, body: "q=2"}, "ambiguous"},
		"form against query": {by.Form("q"), sample{target: "/?q=1", contentType: formType, body: "q=2"}, "ambiguous"},
		"cut short":          {id, sample{body: `{"id":1,`}, "cut short"},
		"trailing":           {id, sample{body: `{"id":1}{"id":2}`}, "goes on after its JSON value, at byte 8"},
		"XML twice":          {by.XML("id"), xmlBody(`<a><id>1</id><ID>1</ID></a>`), "ambiguous"},
		"XML parent twice":   {by.XML("b.id"), xmlBody(`<a><b><id>1</id></b><b/></a>`), "ambiguous"},
		"XML and form":       {by.XML("id"), form(`<a><id>1</id><!--&id=2&--></a>`), "ambiguous"},
		"XML and YAML":       {by.XML("id"), sample{contentType: "application/yaml", body: `<a><id>1</id></a>`}, "ambiguous"},
		"two roots":          {by.XML("id"), xmlBody(`<a><id>1</id></a><a/>`), "goes on"},
		"XML cut short":      {by.XML("id"), xmlBody(`<a><id>1</id>`), "unexpected EOF"},
		"JSON for XML":       {by.XML("id"), sample{body: `{"id":1}`}, "not XML"},
		"an entity":          {by.XML("id"), xmlBody(`<!DOCTYPE a [<!ENTITY e SYSTEM "file:///nowhere">]><a><id>&e;</id></a>`), "entity &e;"},
		"GBK":                {by.XML("id"), xmlBody(`<?xml version="1.0" encoding="GBK"?><a><id>1</id></a>`), "GBK"},
		"deep XML":           {by.XML("id"), xmlBody(strings.Repeat("<a>", 1<<20)), "nested more than 10000"},
		"too many in XML":    {by.XML("b.*"), xmlBody("<a>" + strings.Repeat("<b>1</b>", 1001) + "</a>"), "more than 1000"},
		"UTF-16":             {id, sample{body: "\xff\xfe{\x00"}, "not JSON in UTF-8"},
		"Latin-1":            {id, sample{body: "{\"id\":\"\xe9\"}"}, "not valid UTF-8"},
		"half a surrogate":   {id, sample{body: `{"id":"\ud83d"}`}, "not valid UTF-8"},
		"a form for JSON":    {id, form("id=1"), formType},
		"compressed":         {id, sample{body: "\x1f\x8b", header: []string{"Content-Encoding", "gzip"}}, `Content-Encoding is "gzip"`},
		"deep":               {id, sample{body: `{"a":` + deep}, "nested more than 10000"},
		"deep body":          {by.Body(), sample{body: deep}, "nested more than 10000"},
		"too many":           {by.JSON("*"), sample{body: "[" + strings.Repeat("1,", 1000) + "1]"}, "more than 1000"},
		"too many joined":    {by.Join(by.JSON("*"), by.JSON("*")), sample{body: numbers(32)}, "more than 1000"},
		"bad query":          {by.Query("q"), sample{target: "/?q=%zz"}, "malformed"},
		"bad form":           {by.Form("q"), form("q=1;x=2"), "semicolon"},
		"no boundary":        {by.Body(), sample{contentType: "multipart/form-data", body: "x"}, "boundary"},
		"function":           {by.Func(func(*gin.Context) (string, error) { return "", &middleware.Problem{Detail: "no cart"} }), sample{}, "no cart"},
	} {
		t.Run(name, func(t *testing.T) { refused(t, tc.key, tc.in.context(), middleware.KeyInvalid, tc.cause) })
	}
	assert.Len(t, strings.Split(value(t, by.JSON("*"), sample{body: numbers(1000)}), "|"), 1000)
}

func numbers(n int) string {
	list, _ := json.Marshal(rand.Perm(n))
	return string(list)
}

// Requests in one group must share a key, and those in different groups must not.
func TestWhatCounts(t *testing.T) {
	long := strings.Repeat("x", 200)
	for name, tc := range map[string]struct {
		key    by.Key
		groups [][]sample
	}{
		"Body": {by.Body(), [][]sample{
			{{body: `{"a":1,"b":{"c":"é","d":[]}}`}, {body: "\n{ \"b\": {\"d\": [ ], \"c\": \"\\u00e9\"},\t\"a\": 1 }"}, form(`{"a":1,"b":{"c":"é","d":[]}}`)},
			{{body: `{"a":"` + long + `","b":2}`}, {body: `{"b":2,"a":"` + long + `"}`}},
			{{body: `{"a":"` + long + `","b":3}`}},
			{{body: `[1,2]`}}, {{body: `[2,1]`}}, {{body: `[12]`}}, {{body: `[[1],2]`}}, {{body: `["1",2]`}}, {{body: `[1.0,2]`}},
			{{body: `[9007199254740992]`}}, {{body: `[9007199254740993]`}},
			{{body: `{"a":1,"A":2}`}}, {{body: `{"A":2,"a":1}`}},
			{{body: "[\"\xe9\"]"}}, {{body: "[\"\xe8\"]"}},
			{{body: `[1,2] x`}}, {{body: `a b`}}, {{body: `a  b`}},
			{form("a=1+2&b=2&b=3"), form("b=2&%61=1%202&b=3"), upload("b", "2", "a", "1 2", "b", "3")},
			{form("a=1+2&b=3&b=2")},
			{upload("a", "1", "f@x", "data"), upload("f@x", "data", "a", "1")},
			{upload("a", "1", "f@x", "date")}, {upload("a", "1", "f@y", "data")},
			{{method: "DELETE", contentType: formType, body: "a=1"}}, {{method: "DELETE", contentType: formType, body: "a=2"}},
			{form("a=%zz")}, {form("a=%yy")},
		}},
		"Request": {by.Request(), [][]sample{
			{{target: "/a?x=1&y=2"}, {target: "/%61?y=2&x=%31"}},
			{{target: "/a?x=1&y=2", body: "{}"}}, {{target: "/a?x=1&y=3"}},
			{{target: "/a/b"}}, {{target: "/a%2Fb"}, {target: "/a%2fb"}}, {{target: "/a%252Fb"}},
			{{target: "/a?x=1;y=2"}}, {{target: "/a?x=1;y=3"}},
		}},
		"Join": {by.Fold(by.Join(by.JSON("a"), by.JSON("b"))), [][]sample{
			{{body: `{"a":"x1","b":2}`}, {body: `{"a":" X1 ","b":"2"}`}},
			{{body: `{"a":"x","b":12}`}}, {{body: `{"a":2,"b":"x1"}`}},
		}},
		"an object": {by.JSON("to"), [][]sample{
			{{body: `{"to":{"a":1,"b":2},"at":1}`}, {body: `{"to":{"b":2,"a":1},"at":2}`}},
			{{body: `{"to":{"a":1}}`}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]int{}
			for i, group := range tc.groups {
				key := value(t, tc.key, group[0])
				require.NotContains(t, seen, key, "groups %d and %d", seen[key], i)
				seen[key] = i
				for _, s := range group[1:] {
					assert.Equal(t, key, value(t, tc.key, s), s)
				}
			}
		})
	}
}

type masked string

func (masked) String() string { return "***" }

func TestValue(t *testing.T) {
	id := uuid.NewV5(uuid.NamespaceDNS, "shop.test")
	for set, want := range map[any]string{
		"42": "42", 42: "42", uint64(1 << 63): "9223372036854775808", 42.0: "42", 1e21: "1000000000000000000000",
		masked("ann"): "ann", new(masked("bob")): "bob", new(7): "7", id: id.String(),
	} {
		c := sample{}.context()
		c.Set("user", set)
		got, err := read(by.Value("user"), c)
		require.NoError(t, err)
		assert.Equal(t, []string{want}, got)
	}
	for set, complaint := range map[any]string{nil: "after authentication", (*net.IP)(nil): "after authentication", struct{}{}: "got struct"} {
		c := sample{}.context()
		c.Set("user", set)
		_, err := read(by.Value("user"), c)
		assert.ErrorContains(t, err, complaint)
	}
}

func TestTheBodyIsReadOnlyIfAKeyNeedsIt(t *testing.T) {
	c := sample{target: "/?q=1", header: []string{"X", "1"}}.context()
	broken := io.NopCloser(iotest.ErrReader(&net.OpError{Op: "read", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9)}, Err: errors.New("reset")}))
	c.Request.Body = broken
	_, err := read(by.Join(by.Header("X"), by.Query("q"), by.Func(func(*gin.Context) (string, error) { return "x", nil })), c)
	require.NoError(t, err)
	assert.Equal(t, broken, c.Request.Body)

	_, err = read(by.Body(), c)
	assert.EqualError(t, err, "key_invalid: the body could not be read: it broke off, or its encoding is malformed")
}

func TestFuncMayReadTheBody(t *testing.T) {
	some := by.Func(func(c *gin.Context) (string, error) {
		start := make([]byte, 3)
		_, err := io.ReadFull(c.Request.Body, start)
		c.Request = c.Request.WithContext(t.Context())
		return string(start), err
	})
	c := sample{body: `{"id":1}`}.context()
	_, err := read(by.Join(some, by.JSON("id"), some), c)
	require.NoError(t, err)
	rest, err := c.GetRawData()
	require.NoError(t, err)
	assert.JSONEq(t, `{"id":1}`, string(rest))

	refused(t, some, sample{body: strings.Repeat(" ", maxBody+1)}.context(), middleware.BodyTooLarge, "10485760")

	// A note may fail like this, and the handler then runs.
	c = sample{body: strings.Repeat(" ", maxBody+2)}.context()
	c.Request.ContentLength = -1
	refused(t, some, c, middleware.BodyTooLarge, "10485760")
	rest, err = c.GetRawData()
	require.NoError(t, err)
	assert.Equal(t, maxBody+2, len(rest))
}

func TestEarlierMiddlewareMayHaveReadTheBody(t *testing.T) {
	for name, tc := range map[string]struct {
		key     by.Key
		in      sample
		earlier func(*gin.Context)
	}{
		"bound":     {by.JSON("id"), sample{body: `{"id":1}`}, func(c *gin.Context) { _ = c.ShouldBindBodyWith(&struct{}{}, binding.JSON) }},
		"form":      {by.Form("id"), form("id=1"), func(c *gin.Context) { c.PostForm("x") }},
		"multipart": {by.Form("id"), upload("id", "1", "f@x", "data"), func(c *gin.Context) { c.PostForm("x") }},
	} {
		t.Run(name, func(t *testing.T) {
			key, c := by.Join(tc.key, by.Request()), tc.in.context()
			tc.earlier(c)
			got, err := read(key, c)
			require.NoError(t, err)
			assert.Equal(t, value(t, key, tc.in), got[0])
		})
	}
	c := sample{body: `{"sealed":"..."}`}.context()
	require.NoError(t, c.ShouldBindBodyWithJSON(&struct{}{}))
	c.Request.Body = io.NopCloser(strings.NewReader(`{"id":"unsealed"}`))
	got, err := read(by.JSON("id"), c)
	require.NoError(t, err)
	assert.Equal(t, []string{"unsealed"}, got)

	c = sample{body: `{"id":1}`}.context()
	_, _ = c.GetRawData()
	_, err = read(by.Request(), c)
	assert.ErrorContains(t, err, "did not put it back", "or all requests would look alike")
}

// endless is a body of undeclared length that counts what is taken from it.
type endless struct{ taken int }

func (e *endless) Read(p []byte) (int, error) {
	e.taken += len(p)
	return len(p), nil
}

func TestALargeBodyIsRefusedEarly(t *testing.T) {
	for declared, wantTaken := range map[int64]int{-1: maxBody + 1, maxBody + 1: 0} {
		body, c := &endless{}, sample{}.context()
		c.Request.Body, c.Request.ContentLength = io.NopCloser(body), declared
		refused(t, by.Body(), c, middleware.BodyTooLarge, "10485760 bytes")
		assert.Equal(t, wantTaken, body.taken)
	}
}

func TestAnXMLElementWithChildrenGoesByThem(t *testing.T) {
	order := func(body string) string { return value(t, by.XML("order"), xmlBody("<x><order>"+body+"</order></x>")) }
	assert.Equal(t, order(`<id n="1">a</id>`), order("\n <id n='1'><![CDATA[a]]></id>\n"))
	assert.NotEqual(t, order(`<id n="1">a</id>`), order(`<id n="2">a</id>`))
	assert.NotEqual(t, order(`<id>a</id>`), order(`<id/>a`))
	for _, body := range []string{"", "<x/>", "<x><order> </order></x>", "<order>1</order>"} {
		refused(t, by.XML("order"), xmlBody(body).context(), middleware.KeyMissing, `XML field "order"`)
	}
}
