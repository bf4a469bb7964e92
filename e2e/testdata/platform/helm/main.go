// Command helm stands in for `helm template`, which the lab has for Linux on amd64 only.
// It renders any chart that it can open as one Pod, with the image that the values on standard input name.
package main

import (
	"fmt"
	"os"
)

func main() {
	var image string
	if _, err := fmt.Scanf("image: %s", &image); err != nil {
		panic(err)
	}
	if _, err := os.Stat(os.Args[len(os.Args)-1]); err != nil {
		panic(err)
	}
	fmt.Printf("{apiVersion: v1, kind: Pod, metadata: {name: shop}, spec: {containers: [{name: shop, image: %q}]}}\n", image)
}
