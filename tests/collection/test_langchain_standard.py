"""LangChain's own suite for vector stores."""

import pytest

suite = pytest.importorskip("langchain_tests.integration_tests")
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class TestStandardSuite(suite.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, path):
        from adapter.collection.langchain import LSHVectorStore

        return LSHVectorStore(path, self.get_embeddings())
