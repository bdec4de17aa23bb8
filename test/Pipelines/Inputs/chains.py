"""Prints a layer with a long chain of ops, each of which uses the one before twice."""

import sys

LENGTH = 1000
STEP = """  %v{next} = moe.elementwise %v{last}, %v{last} : !x, !x -> !x {{
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    moe.yield %sum
  }}"""
ROWS = """!x = tensor<?x8xf32>
!ids = tensor<?x2xi32>
func.func @layer(%v0: !x) -> !x {{
{chain}
  %ids, %weights = moe.route softmax %v{last} top 2 : !x -> !ids, tensor<?x2xf32>
  %rows, %plan = moe.dispatch %v0, %ids : !x, !ids -> !x, !moe.plan<2 of 8>
  %y = moe.combine %rows by %plan : !x, !moe.plan<2 of 8> -> !x
  return %y : !x
}}"""
SIZES = """func.func @layer(%x: memref<?xf32>, %workspace: memref<?xi8>)
    attributes {{moe.forward}} {{
  %v0 = memref.extract_aligned_pointer_as_index %x : memref<?xf32> -> index
{chain}
  %buffer = memref.alloc(%v{last}) : memref<?xf32>
  return
}}"""

layer, step = {
    "rows": (ROWS, STEP),
    "sizes": (SIZES, "  %v{next} = arith.muli %v{last}, %v{last} : index"),
}[sys.argv[1]]
chain = "\n".join(step.format(last=index, next=index + 1) for index in range(LENGTH))
print(layer.format(chain=chain, last=LENGTH))
