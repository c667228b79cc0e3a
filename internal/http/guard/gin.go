package guard

import (
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// Gin has no hook for the end of a request, and no way to go on with a chain on another
// context. This file has all that the guards know of its internals in order to do both.

// checkGin refuses a version of Gin that lacks them.
func checkGin() error {
	for name, want := range map[string]reflect.Kind{"handlers": reflect.Slice, "index": reflect.Int8, "writermem": reflect.Struct} {
		if field, ok := reflect.TypeFor[gin.Context]().FieldByName(name); !ok || field.Type.Kind() != want {
			return fmt.Errorf("gin %s is not supported, because its Context lacks the field %s; upgrade ginonce", gin.Version, name)
		}
	}
	return nil
}

var fieldIndexes = func() map[string]int {
	indexes := map[string]int{}
	for field := range reflect.TypeFor[gin.Context]().Fields() {
		indexes[field.Name] = field.Index[0]
	}
	return indexes
}()

// fieldOf returns an unexported field of c that can be set, or the zero Value.
func fieldOf(c *gin.Context, name string) reflect.Value {
	at, known := fieldIndexes[name]
	if !known {
		return reflect.Value{}
	}
	field := reflect.ValueOf(c).Elem().Field(at)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// moveChain returns a copy of c on which Next runs the rest of the chain. On c it then runs nothing.
func moveChain(c *gin.Context) *gin.Context {
	own := c.Copy()
	own.Errors, own.Accepted = slices.Clone(c.Errors), c.Accepted
	for _, name := range []string{"handlers", "index", "sameSite", "params", "skippedNodes"} {
		if field := fieldOf(own, name); field.IsValid() {
			field.Set(fieldOf(c, name))
		}
	}
	fieldOf(c, "index").SetInt(int64(fieldOf(c, "handlers").Len() - 1))
	return own
}

// namesToCome lists the handlers after the one that is running.
func namesToCome(c *gin.Context) (names []string) {
	handlers, _ := reflect.TypeAssert[gin.HandlersChain](fieldOf(c, "handlers"))
	for _, handler := range handlers[min(int(fieldOf(c, "index").Int())+1, len(handlers)):] {
		names = append(names, runtime.FuncForPC(reflect.ValueOf(handler).Pointer()).Name())
	}
	return names
}

// hasBegun reports whether Gin has given the server a status.
func hasBegun(c *gin.Context) bool {
	writer, _ := reflect.TypeAssert[gin.ResponseWriter](fieldOf(c, "writermem").Addr())
	return writer.Written()
}

// disconnect keeps all that is written on c from the server, even past its middleware, until reconnect.
// That reports false if Gin has given c to another request meanwhile.
func disconnect(c *gin.Context) (reconnect func() bool) {
	own, nowhere := fieldOf(c, "writermem"), &discardWriter{header: http.Header{}}
	before := reflect.New(own.Type()).Elem()
	before.Set(own)
	server := serverWriter(c)
	*server = nowhere
	return func() bool {
		if *server != nowhere {
			return false
		}
		own.Set(before)
		return true
	}
}

// serverWriter returns where Gin keeps the server's own writer, beneath those of all middleware.
func serverWriter(c *gin.Context) *http.ResponseWriter {
	writer, _ := reflect.TypeAssert[*http.ResponseWriter](fieldOf(c, "writermem").FieldByName("ResponseWriter").Addr())
	return writer
}

// headerCause is why Gin gives the server a status.
type headerCause int

const (
	onRequest headerCause = iota // middleware has called WriteHeaderNow or Flush
	beforeWrite
	chainEnded
)

// whyHeader must be called by the server's writer, from WriteHeader.
func whyHeader() headerCause {
	var pcs [2]uintptr
	runtime.Callers(4, pcs[:]) // past itself, this, WriteHeader and WriteHeaderNow
	frame, _ := runtime.CallersFrames(pcs[:]).Next()
	switch _, name, _ := strings.Cut(frame.Function, "gin-gonic/gin."); name {
	case "(*responseWriter).Write", "(*responseWriter).WriteString":
		return beforeWrite
	case "(*Engine).handleHTTPRequest", "serveError":
		return chainEnded
	}
	return onRequest
}

var enginePC atomic.Uintptr

// onEngineGoroutine reports whether the caller runs on the goroutine on which Gin serves a request.
func onEngineGoroutine() bool {
	var stack [128]uintptr
	pcs := stack[:runtime.Callers(2, stack[:])]
	if len(pcs) == len(stack) || slices.Contains(pcs, enginePC.Load()) {
		return true
	}
	for _, pc := range pcs {
		if strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), "gin-gonic/gin.(*Engine).ServeHTTP") {
			enginePC.Store(pc)
			return true
		}
	}
	return false
}
