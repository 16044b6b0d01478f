//===- TensorFilesTest.cpp - The tools' tensor formats --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Safetensors.h"
#include "partita-run/InlineTensor.h"
#include "partita-run/Npy.h"

#include <gtest/gtest.h>

#include <random>

namespace partita::tools {
namespace {
using namespace std::string_literals;

std::string join(const std::vector<Bytes> &pieces) {
  std::string joined;
  for (const Bytes &piece : pieces)
    joined += piece.view;
  return joined;
}

/// Returns the tensor that `read` gives as text, or its error.
template <typename Read>
std::string show(Read read) {
  try {
    return printInlineTensor(read());
  } catch (const Error &error) {
    return error.what();
  }
}

std::string showInline(std::string_view text) {
  return show([&] { return parseInlineTensor(text); });
}
std::string showNpy(const std::string &file) {
  return show([&] { return parseNpy(Bytes::own(file)); });
}
std::string showSafetensors(const std::string &file) {
  return show([&] { return Safetensors(Bytes::own(file)).get("x"); });
}

std::string makeNpy(const std::string &header, const std::string &data,
                    char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

std::string makeSafetensors(const std::string &header,
                            const std::string &data) {
  uint64_t size = header.size();
  return std::string(reinterpret_cast<char *>(&size), sizeof(size)) + header +
         data;
}

TEST(InlineTensor, ParsesAndPrints) {
  EXPECT_EQ(showInline("2x2xf32=1,2.5,-3e8,+0.1"),
            "2x2xf32=[[1, 2.5], [-3e+08, 0.1]]");
  EXPECT_EQ(showInline("2x1xi8=[[-128] [127]]"), "2x1xi8=[[-128], [127]]");
  EXPECT_EQ(showInline("3xf64=inf,-inf,-nan"), "3xf64=[inf, -inf, nan]");
  EXPECT_EQ(showInline("3xi1=true"), "3xi1=[true, true, true]");
  EXPECT_EQ(showInline("i64=9007199254740993"), "i64=9007199254740993");
  EXPECT_EQ(showInline("2x0xf16="), "2x0xf16=[]");
  EXPECT_EQ(showInline("2000xui8=7"), "2000xui8=[7, 7, 7, ..., 7, 7, 7]");
}

TEST(InlineTensor, RoundsSixteenBitFloatsToEven) {
  EXPECT_EQ(showInline("5xf16=2049,2051,65519,6e-8,2e-8"),
            "5xf16=[2048, 2052, 65504, 6e-08, 0]");
  EXPECT_EQ(showInline("3xbf16=257,259,0.1"), "3xbf16=[256, 260, 0.1]");
  EXPECT_EQ(parseInlineTensor("f16=-1.5").bytes.view, "\x00\xbe"s);
  EXPECT_EQ(parseInlineTensor("bf16=-1.5").bytes.view, "\xc0\xbf"s);
}

TEST(InlineTensor, EverySixteenBitFloatSurvivesPrinting) {
  for (PartitaDType dtype : {PartitaF16, PartitaBF16}) {
    Tensor tensor = Tensor::allocate(dtype, {});
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      std::memcpy(tensor.getData(), &bits, 2);
      std::string text = printInlineTensor(tensor);
      if (!text.ends_with("nan"))
        ASSERT_EQ(parseInlineTensor(text).bytes.view, tensor.bytes.view)
            << text;
    }
  }
}

TEST(InlineTensor, NamesMistakes) {
  EXPECT_EQ(showInline("3xf32=1,2"),
            "3xf32 needs 3 values, or one for all, but has 2");
  EXPECT_EQ(showInline("i8=128"), "'128' is not a value of type i8");
  EXPECT_EQ(showInline("i32=1.5"), "'1.5' is not a value of type i32");
  EXPECT_EQ(showInline("f16=65520"), "'65520' is not a value of type f16");
  EXPECT_EQ(showInline("?xf32=1"), "'?' is not a size");
  EXPECT_TRUE(
      showInline("2xfloat=1").starts_with("'float' is not an element type"));
  EXPECT_TRUE(
      showInline("9999999999x9999999999xf32=1").ends_with("is impossible"));
}

TEST(Npy, ReadsEveryLayoutAndVersion) {
  EXPECT_EQ(
      showNpy(makeNpy(
          "{'descr': '|i1', 'fortran_order': True, 'shape': (2, 1, 3), }\n",
          "\1\4\2\5\3\6")),
      "2x1x3xi8=[[[1, 2, 3]], [[4, 5, 6]]]");
  EXPECT_EQ(
      showNpy(makeNpy(R"({"shape":(2L,),"fortran_order":False,"descr":">i2"})",
                      "\1\2\3\4", 2)),
      "2xi16=[258, 772]");
  EXPECT_EQ(
      showNpy(makeNpy("{'descr': '<f2', 'fortran_order': True, 'shape': ()}",
                      "\x00\x3c"s, 3)),
      "f16=1");
}

TEST(Npy, NamesDamage) {
  auto make = [](const std::string &type, const std::string &shape) {
    return makeNpy("{'descr': " + type +
                       ", 'fortran_order': False, 'shape': " + shape + "}",
                   "1234");
  };
  EXPECT_EQ(showNpy(make("'<f4'", "(2,)")),
            "it should hold 8 bytes of data for 2xf32, but holds 4");
  EXPECT_EQ(showNpy(make("[('a', '<f4')]", "(1,)")),
            "it holds records, not numbers");
  EXPECT_TRUE(showNpy(make("'|O'", "(1,)"))
                  .starts_with("its element type, '|O', is none of"));
  EXPECT_TRUE(showNpy(make("'<f4'", "(-1,)"))
                  .starts_with("its header has an invalid shape"));
  EXPECT_EQ(showNpy(make("'<f4'", "(1,)").substr(0, 30)),
            "it ends inside its header");
  EXPECT_EQ(showNpy(makeNpy("{}", "  ", 4)),
            "it has format version 4; versions 1 to 3 are known");
}

TEST(Safetensors, IgnoresMetadataAndUnusedTypes) {
  EXPECT_EQ(showSafetensors(makeSafetensors(
                R"({"__metadata__": {"format": "pt"},
                    "x": {"dtype": "I16", "shape": [1], "data_offsets": [1, 3]},
                    "é": {"dtype": "F8_E8M0", "shape": [], "data_offsets": [0, 1]}}  )",
                "\7\1\2")),
            "1xi16=[513]");
}

TEST(Safetensors, NamesDamage) {
  auto make = [](const std::string &type, const std::string &shape,
                 const std::string &offsets) {
    return showSafetensors(
        makeSafetensors(R"({"x": {"dtype": ")" + type + R"(", "shape": )" +
                            shape + R"(, "data_offsets": )" + offsets + "}}",
                        "1234"));
  };
  EXPECT_EQ(make("F32", "[2]", "[0, 8]"),
            "tensor 'x': it ends 4 bytes past the end of the file, which may "
            "be truncated");
  EXPECT_EQ(make("F32", "[2]", "[0, 4]"),
            "tensor 'x': it should have 8 bytes for 2xf32, but has 4");
  EXPECT_EQ(make("F32", "[-1]", "[0, 4]"),
            "tensor 'x': its 'shape' is not a list of sizes");
  EXPECT_EQ(make("F32", "[1]", "[4, 0]"),
            "tensor 'x': its 'data_offsets' is not a range");
  EXPECT_EQ(make("F16", "[1]", "[0, 2]"),
            "it has 2 bytes after its last tensor");
  EXPECT_EQ(make("F16", "[1]", "[2, 4]"),
            "its tensors overlap or leave a gap at byte 0 of the data");
  EXPECT_EQ(make("U32", "[1]", "[0, 4]"),
            "tensor 'x': its type, U32, is not supported");
  EXPECT_EQ(make("F32", std::string(100000, '['), "[0, 4]"),
            "its JSON is nested more than 128 deep");
  EXPECT_TRUE(make("F32", "[1", "[0, 4]")
                  .starts_with("invalid JSON: parse error at line 1"));
  EXPECT_EQ(showSafetensors("version https://git-lfs.github.com/spec/v1"),
            "it is not a safetensors file: it starts with 'version "
            "https://git-lfs.'");
}

/// What is written reads back, and a damaged copy gives a tensor or an `Error`.
TEST(TensorFiles, RoundTripAndSurviveDamage) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<int64_t> shape(random() % 4);
    for (int64_t &size : shape)
      size = random() % 4;
    Tensor tensor = Tensor::allocate(
        static_cast<PartitaDType>(trial % dtypes.size()), shape);
    std::generate_n(tensor.getData(), tensor.bytes.view.size(),
                    std::ref(random));
    auto checkFormat = [&](std::string file, auto showFile) {
      ASSERT_EQ(showFile(file), printInlineTensor(tensor));
      EXPECT_NE(showFile(file.substr(0, random() % file.size())),
                printInlineTensor(tensor));
      file[random() % file.size()] = static_cast<char>(random());
      EXPECT_NO_THROW(showFile(file));
    };
    checkFormat(join(printSafetensors(
                    {{"y", parseInlineTensor("i16=1")}, {"x", tensor}})),
                showSafetensors);
    if (tensor.dtype != PartitaBF16 && tensor.dtype < PartitaF8E4M3FN)
      checkFormat(join(printNpy(tensor)), showNpy);
  }
}

} // namespace
} // namespace partita::tools
