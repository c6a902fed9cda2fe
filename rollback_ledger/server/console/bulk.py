"""The pages and forms of bulk rollbacks."""

from fastapi import APIRouter

router = APIRouter()
